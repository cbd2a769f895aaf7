!> One time step of du = (diagonal u + N(u)) dt + noise, where N and the noise may need a grid.
!>
!> Arrays of modes are (lane, row). A lane is a replication, or if a state holds only one
!> replication, an eighth of its modes.
module spde_field_step
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_drift, only: drift, read_drift, evaluate, ask, polynomial
   use spde_random, only: lanes
   use spde_tape, only: tape, read_integer, read_reals
   use spde_transform, only: transform, read_transform, to_grid, to_modes, multiply_arrays
   implicit none (type, external)
   private
   public :: equation, read_equation, take_field_step, keep_nonnegative, geometric, columns

   !> The noise is dW, g(u) dW, or u dW by a factor that is exact and positive.
   integer(int64), parameter :: additive = 0, scaled = 1, geometric = 2
   !> The columns of a step's table. The last is, for geometric noise, the variance of `spread` z
   !> on the cells, and for scaled noise each mode's amplitude, which `spread` then leaves out.
   integer(int64), parameter :: decay = 1, weight = 2, slope = 3, spread = 4, variance = 5
   integer(int64), parameter :: colour = 5, columns = 5
   integer(int64), parameter :: ask_amplitude = -2
   !> The sums of squares by which a step is judged.
   integer(int64), parameter :: error = 1, energy = 2, weighted = 3, change = 4, lost = 5
   integer(int64), parameter :: measures = 5, parts = 16

   !> `limits` are those of `judge`. `stages` is scratch space.
   type :: equation
      type(drift) :: terms
      integer(int64) :: order, noise, adaptive, threads = 1
      type(transform) :: onto_cells, from_cells
      real(real64), pointer, contiguous :: amplitude(:), cells(:), shocks(:), spare(:)
      real(real64), pointer, contiguous :: importance(:), limits(:), stages(:)
   end type equation

contains

   subroutine read_equation(source, e)
      type(tape), intent(inout) :: source
      type(equation), intent(out) :: e

      call read_drift(source, e%terms)
      call read_integer(source, e%order)
      call read_integer(source, e%noise)
      call read_integer(source, e%adaptive)
      if (e%noise /= additive) then
         call read_transform(source, e%terms%scratch, e%onto_cells)
         call read_transform(source, e%terms%scratch, e%from_cells)
         call read_reals(source, e%amplitude)
         call read_reals(source, e%cells)
         call read_reals(source, e%shocks)
         call read_reals(source, e%spare)
      end if
      call read_reals(source, e%importance)
      call read_reals(source, e%limits)
      call read_reals(source, e%stages)
   end subroutine read_equation

   !> From u to `next` in `steps` of time, which start at `e%terms%times`. Geometric noise takes two
   !> columns of normals z, and the others one. `shock` is the noise that the step would have if
   !> it were additive. An `excess` above 1 says that the step was too long.
   subroutine take_field_step(e, n, table, steps, z, u, next, shock, excess)
      type(equation), intent(in) :: e
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: table(n, columns), steps(:), z(n, 2), u(n)
      real(real64), intent(inout) :: next(n), shock(n)
      real(real64), intent(out) :: excess(lanes)
      real(real64) :: sums(lanes, measures, parts)

      ! In a team, even of one, each barrier is a system call.
      if (e%threads > 1) then
         !$omp parallel num_threads(e%threads)
         call step()
         !$omp end parallel
      else
         call step()
      end if
      call judge(e, sum(sums(:, :, :part_count(n)), dim=3), excess)
   contains
      subroutine step()
         call with_stages(e, n, table, steps, z, u, next, shock, sums, e%stages(:n), &
                          e%stages(n + 1:2*n), e%stages(2*n + 1:3*n))
      end subroutine step
   end subroutine take_field_step

   subroutine with_stages(e, n, table, steps, z, u, next, shock, sums, first, second, moved)
      type(equation), intent(in) :: e
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: table(n, columns), steps(:), z(n, 2), u(n)
      real(real64), intent(inout) :: next(n), shock(n), sums(lanes, measures, parts)
      real(real64), intent(inout) :: first(n), second(n), moved(n)
      integer(int64) :: i

      select case (e%noise)
      case (geometric)
         ! Strang's splitting, as each part is then positive and the whole is of second order.
         !$omp do simd schedule(static)
         do i = 1, n
            shock(i) = table(i, spread)*(z(i, 1) + z(i, 2))*sqrt(0.5_real64)
         end do
         call multiply(e, n, table(:, variance), shock, u, moved)
         call flow(e, n, table, steps, moved, first, second, next, sums)
         !$omp do simd schedule(static)
         do i = 1, n
            second(i) = table(i, spread)*(z(i, 1) - z(i, 2))*sqrt(0.5_real64)
            shock(i) = table(i, decay)*shock(i) + second(i)
            moved(i) = next(i)
         end do
         call multiply(e, n, table(:, variance), second, moved, next)
      case (scaled)
         call multiply_arrays(n, table(:, colour), z, first, .false.)
         call multiply_arrays(n, table(:, spread), first, shock, .false.)
         call scale_noise(e, n, first, u, second)
         call multiply_arrays(n, table(:, spread), second, moved, .false.)
         call flow(e, n, table, steps, u, first, second, next, sums, moved)
      case default
         call multiply_arrays(n, table(:, spread), z, shock, .false.)
         call flow(e, n, table, steps, u, first, second, next, sums, shock)
      end select
   end subroutine with_stages

   !> Exponential Euler, and at order 2 a correction by the change in N that it led to.
   subroutine flow(e, n, table, steps, start, first, second, next, sums, forcing)
      type(equation), intent(in) :: e
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: table(n, columns), steps(:), start(n)
      real(real64), intent(inout) :: first(n), second(n), next(n), sums(lanes, measures, parts)
      real(real64), intent(in), optional :: forcing(n)
      integer(int64) :: i

      if (e%order > 0) then
         call evaluate(e%terms, start, first)
      else
         !$omp single
         first = 0
         !$omp end single
      end if
      !$omp master
      e%terms%times = e%terms%times + steps
      !$omp end master
      if (present(forcing)) then
         !$omp do simd schedule(static)
         do i = 1, n
            next(i) = table(i, decay)*start(i) + table(i, weight)*first(i) + forcing(i)
         end do
      else
         !$omp do simd schedule(static)
         do i = 1, n
            next(i) = table(i, decay)*start(i) + table(i, weight)*first(i)
         end do
      end if
      if (e%order == 2) then
         call evaluate(e%terms, next, second)
         call correct(n/lanes, table, e%importance, start, first, second, next, sums)
      else
         call correct(n/lanes, table, e%importance, start, first, first, next, sums)
      end if
   end subroutine flow

   !> Sums are taken in parts that depend on the size alone, and so not on the threads.
   pure integer(int64) function part_count(n)
      integer(int64), intent(in) :: n

      part_count = merge(parts, 1_int64, n >= 256*parts)
   end function part_count

   !> Add the correction, which is the error of the first-order step, and sum what `judge` needs.
   subroutine correct(rows, table, importance, u, first, second, next, sums)
      integer(int64), intent(in) :: rows
      real(real64), intent(in) :: table(lanes, rows, columns), importance(lanes, rows)
      real(real64), intent(in) :: u(lanes, rows), first(lanes, rows), second(lanes, rows)
      real(real64), intent(inout) :: next(lanes, rows), sums(lanes, measures, parts)
      real(real64) :: own(lanes, measures), d, x
      integer(int64) :: count, part, row, l

      count = part_count(rows*lanes)
      !$omp do schedule(static)
      do part = 1, count
         own = 0
         do row = (part - 1)*rows/count + 1, part*rows/count
            !$omp simd private(d, x)
            do l = 1, lanes
               d = table(l, row, slope)*(second(l, row) - first(l, row))
               x = next(l, row) + d
               own(l, change) = own(l, change) + importance(l, row)*(next(l, row) - u(l, row))**2
               next(l, row) = x
               own(l, error) = own(l, error) + d*d
               own(l, weighted) = own(l, weighted) + importance(l, row)*d*d
               own(l, energy) = own(l, energy) + x*x + u(l, row)**2
               own(l, lost) = own(l, lost) + abs(1 - table(l, row, decay))*u(l, row)**2
            end do
         end do
         sums(:, :, part) = own
      end do
   end subroutine correct

   !> The error is held against the state, and with each mode in units of its noise, against the
   !> step's own change, which bounds the rate of N.
   pure subroutine judge(e, sums, excess)
      type(equation), intent(in) :: e
      real(real64), intent(in) :: sums(lanes, measures)
      real(real64), intent(out) :: excess(lanes)
      real(real64) :: own(measures)
      integer(int64) :: l

      excess = 0
      do l = 1, e%terms%pack
         own = merge(sum(sums, dim=1), sums(l, :), e%terms%pack == 1)
         own(energy) = own(energy) + 1.0e-280_real64
         ! Each ratio falls about fourfold when the step is halved. A change at rounding is none.
         if (e%adaptive /= 0) then
            excess(l) = max(sqrt(own(error)/own(energy))/e%limits(1), &
                            own(weighted)/(own(change) + 1.0e-24_real64*own(energy))/e%limits(2), &
                            (own(lost)/own(energy))**2/e%limits(3))
         end if
         if (.not. own(energy) < 1.0e280_real64) excess(l) = huge(excess)
      end do
   end subroutine judge

   subroutine scale_noise(e, n, z, u, noise)
      type(equation), intent(in) :: e
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: z(n), u(n)
      real(real64), intent(inout) :: noise(n)

      call to_grid(e%onto_cells, u, e%cells)
      call to_grid(e%onto_cells, z, e%shocks)
      if (size(e%amplitude) > 0) then
         !$omp single
         call polynomial(e%amplitude, n, e%cells, e%spare)
         !$omp end single
      else
         call ask(e%terms, ask_amplitude)
      end if
      call multiply_arrays(n, e%spare, e%shocks, e%cells, .false.)
      call to_modes(e%from_cells, e%cells, noise, .false.)
   end subroutine scale_noise

   !> next = u exp(shock - variance / 2) on the cells, a factor whose mean is 1.
   subroutine multiply(e, n, variances, shock, u, next)
      type(equation), intent(in) :: e
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: variances(n), shock(n), u(n)
      real(real64), intent(inout) :: next(n)

      call to_grid(e%onto_cells, u, e%cells)
      !$omp single
      call keep_nonnegative(e%terms%pack, n/lanes, e%cells)
      !$omp end single nowait
      call to_grid(e%onto_cells, shock, e%shocks)
      call times_exponential(e%shocks, e%cells)
      call to_modes(e%from_cells, e%cells, next, .false.)
   contains
      !> A Taylor polynomial of even degree is positive, and unlike `exp` it vectorises. Its 16th
      !> power is right to 1e-13 for exponents up to 4.
      subroutine times_exponential(shocks, x)
         real(real64), intent(in) :: shocks(n)
         real(real64), intent(inout) :: x(n)
         integer(int64) :: i, k
         real(real64), parameter :: terms(0:10) = [(1/gamma(real(k + 1, real64)), k=0, 10)]
         real(real64) :: a, y

         !$omp do simd schedule(static) private(a, y, k)
         do i = 1, n
            a = (shocks(i) - variances(i)/2)/16
            y = terms(10)
            do k = 9, 0, -1
               y = y*a + terms(k)
            end do
            x(i) = x(i)*y**16
         end do
      end subroutine times_exponential
   end subroutine multiply

   !> The nearest values that are non-negative and have the same sum: max(x - shift, 0).
   !> The true field is one such, so this never adds to the error. The shift is found by Newton's
   !> method, which ends exactly because the sum is piecewise linear and convex in it.
   pure subroutine keep_nonnegative(pack, rows, x)
      integer(int64), intent(in) :: pack, rows
      real(real64), intent(inout) :: x(lanes, rows)
      real(real64), dimension(lanes) :: shift, surplus, above, before
      integer(int64) :: row, l

      shift = 0
      before = huge(shift)
      do
         surplus = 0
         above = 0
         do row = 1, rows
            !$omp simd
            do l = 1, lanes
               surplus(l) = surplus(l) - min(x(l, row), shift(l))
               above(l) = above(l) + merge(1.0_real64, 0.0_real64, x(l, row) > shift(l))
            end do
         end do
         if (pack == 1) then
            surplus = sum(surplus)
            above = sum(above)
         end if
         where (.not. (above < before .and. above > 0 .and. surplus > 0)) surplus = 0
         if (.not. any(surplus > 0)) exit
         shift = shift + surplus/max(above, 1.0_real64)
         before = merge(above, 0.0_real64, surplus > 0)
      end do
      do row = 1, rows
         !$omp simd
         do l = 1, lanes
            x(l, row) = merge(0.0_real64, x(l, row) - shift(l), x(l, row) < shift(l))
         end do
      end do
   end subroutine keep_nonnegative

end module spde_field_step
