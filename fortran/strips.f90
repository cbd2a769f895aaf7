!> One large path, cut into strips of modes that threads share.
!>
!> Each strip is a small problem with its own stencils, stream and vectors. After each product it
!> copies its edges into its neighbours' halos. No result depends on the number of threads.
module spde_strips
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_by_terms, only: step_by_terms, by_stencil
   use spde_diagonal, only: piece, run_diagonal
   use spde_interleaved, only: step_and_draw
   use spde_random, only: lanes, stream_size, fill_normals
   use spde_stencil, only: stencil, is_one_group
   use spde_step, only: take_stage
   use spde_sums, only: add_frames
   implicit none (type, external)
   private
   public :: run_strips

   !> A strip's columns after its frames: two for sub-steps, two for stages, scratch space and zero.
   integer(int64), parameter :: substep_column = 1, stage_column = 3, scratch = 5, zero = 6

contains

   !> Advance `u` by `steps` frames, as `run_steps` does. Of each strip's `stencils`, the first
   !> steps and the others make the regressors. `z` holds each strip's next draws. `kept` gets the
   !> values at `places` in the first frames of `vectors`, which has `block` + 7 columns. Given
   !> `gains`, the steps and sums are those of `step_by_terms`.
   subroutine run_strips(threads, n, halo, strips, block, stencils, weights, gains, substeps, &
                         noisy, steps, streams, z, u, vectors, series, sums, places, scales, kept)
      integer(int64), intent(in) :: threads, n, halo, strips, block, substeps, steps
      type(stencil), intent(in) :: stencils(0:, :)
      real(real64), intent(in), contiguous :: weights(:, 0:), gains(:, :, :), scales(:)
      logical, intent(in) :: noisy
      integer(int64), intent(inout) :: streams(stream_size, strips)
      real(real64), intent(inout) :: z(n, size(weights, 1), strips), u(n, strips)
      real(real64), intent(inout) :: vectors(1 - halo:n + halo, 0:block + zero, strips)
      real(real64), intent(inout), contiguous :: series(:, :), sums(:, :, :), kept(:, :)
      integer(int64), intent(in), contiguous :: places(:)
      integer(int64) :: order, done, count, t, substep, m, s, from, to
      logical :: apart

      order = ubound(weights, 2, kind=int64)
      apart = halo == 0 .and. order == 1 .and. size(stencils, 1) == 1
      if (apart .and. size(kept, 2) == 0) then
         !$omp parallel do num_threads(threads) schedule(dynamic)
         do s = 1, strips
            call run_alone(s, steps, u(:, s), vectors(:, 1:0, s))
         end do
         return
      end if
      !$omp parallel num_threads(threads) private(done, count, t, substep, m, s, from, to)
      !$omp do schedule(static)
      do s = 1, strips
         vectors(1:n, 0, s) = u(:, s)
         call share(s, 0_int64)
      end do
      do done = 0, steps - 1, block
         count = min(block, steps - done)
         if (apart) then
            !$omp do schedule(static)
            do s = 1, strips
               call run_alone(s, count, u(:, s), vectors(:, 1:count, s))
            end do
         end if
         do t = 1, merge(0_int64, count, apart)
            to = t - 1
            do substep = 1, substeps
               from = to
               to = merge(t, block + substep_column + mod(substep, 2_int64), substep == substeps)
               do m = merge(order, 0_int64, order > 1), 0, -1
                  !$omp do schedule(static)
                  do s = 1, strips
                     call advance(s, m, from, to)
                  end do
               end do
            end do
         end do
         do t = 1, min(count, size(kept, 2, kind=int64))
            call gather(size(vectors, kind=int64), vectors, t*(n + 2*halo), kept(:, done + t))
         end do
         !$omp do schedule(static)
         do s = 1, strips
            if (size(sums, 2) > 0 .and. size(gains) == 0) then
               call add_frames(stencils(1:, s), n, halo, count, vectors(:, :, s), &
                               vectors(:, block + zero, s), series(:, s), sums(:, :, s))
            end if
            vectors(:, 0, s) = vectors(:, count, s)
            if (done + count == steps) u(:, s) = vectors(1:n, 0, s)
         end do
      end do
      !$omp end parallel
   contains
      !> Where no mode acts on another, a strip need not wait for its neighbours.
      subroutine run_alone(strip, length, state, frames)
         integer(int64), intent(in) :: strip, length
         real(real64), intent(inout) :: state(n)
         real(real64), intent(inout), contiguous :: frames(:, :)
         real(real64) :: change(n, 1), ones(n, 1), before(n), draws(piece), no_draws(n, 0)
         integer(int64) :: k

         change(:, 1) = stencils(0, strip)%diagonal
         ones = 1
         draws = 0
         call run_diagonal(n, change, ones, no_draws, noisy, substeps, length, 0_int64, length, &
                           streams(:, strip), state, before, draws, &
                           sums(:, :, strip:merge(strip, 0_int64, size(sums, 2) > 0)), &
                           [(k, k=1, n)], ones(:, 1), frames)
      end subroutine run_alone

      subroutine share(strip, column)
         integer(int64), intent(in) :: strip, column

         if (halo == 0) return
         if (strip > 1) call copy(halo, vectors(1, column, strip), &
                                  vectors(n + 1, column, strip - 1))
         if (strip < strips) call copy(halo, vectors(n - halo + 1, column, strip), &
                                       vectors(1 - halo, column, strip + 1))
      end subroutine share

      !> One stage of the step from one column to another.
      subroutine advance(strip, stage, before, after)
         integer(int64), intent(in) :: strip, stage, before, after
         integer(int64) :: x, y, terms
         real(real64) :: unused(lanes, 6)

         x = merge(block + stage_column + mod(stage + 1, 2_int64), before, order > 1)
         y = merge(block + stage_column + mod(stage, 2_int64), after, stage > 0)
         associate (matrix => stencils(0, strip), draws => size(weights, 1, kind=int64))
            if (size(gains) > 0) then
               terms = size(gains, 2, kind=int64) - 1
               series((terms + 1)*n + 1:(terms + 2)*n, strip) = z(:, 1, strip)
               call step_by_terms(n, halo, spread(by_stencil, 1, terms), stencils(1:, strip), &
                                  gains(:, :, strip), vectors(:, block + zero, strip), &
                                  vectors(:, x, strip), series(:, strip), sums(:, :, strip), &
                                  vectors(1:n, y, strip))
               call fill_normals(streams(:, strip), n/lanes, z(:, :, strip))
            else if (noisy .and. order == 1 .and. is_one_group(matrix)) then
               unused = 0
               call step_and_draw(n, halo, matrix%diagonal, matrix%offsets, matrix%bands, &
                                  [1.0_real64, 1.0_real64], streams(:, strip), &
                                  z(:, :, strip), vectors(:, x, strip), vectors(1:n, y, strip), &
                                  unused)
            else
               call take_stage(matrix, stage, order, draws, weights(:, stage), z(:, :, strip), &
                               vectors(1:n, before, strip), vectors(:, x, strip), &
                               vectors(1:n, y, strip), vectors(1:n, block + scratch, strip))
               if (noisy .and. stage == 0) then
                  call fill_normals(streams(:, strip), n*draws/lanes, z(:, :, strip))
               end if
            end if
         end associate
         call share(strip, y)
      end subroutine advance

      subroutine gather(length, values, offset, frame)
         integer(int64), intent(in) :: length, offset
         real(real64), intent(in) :: values(length)
         real(real64), intent(inout) :: frame(size(places))
         integer(int64) :: k

         !$omp do schedule(static)
         do k = 1, size(places, kind=int64)
            frame(k) = scales(k)*values(places(k) + offset)
         end do
         !$omp end do nowait
      end subroutine gather
   end subroutine run_strips

   pure subroutine copy(n, source, destination)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: source(n)
      real(real64), intent(out) :: destination(n)

      destination = source
   end subroutine copy

end module spde_strips
