!> One time step of du = G u dt + dW, in variables scaled so that the noise has unit variance.
module spde_step
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_stencil, only: stencil, add_product
   implicit none (type, external)
   private
   public :: take_step, take_stage

contains

   !> next = sum over m <= order of M**m / m! (u + eta_m), by Horner's rule, where M = G dt and
   !> eta_m = sum over d of weights(d, m) z(:, d) stands for the integral of (1 - s/dt)**m dW(s).
   !> Order 1 is next = u + M u + z(:, 1): Euler, or an exact diagonal step, according to M.
   !> `stages` is scratch space with a finite halo.
   pure subroutine take_step(matrix, order, draws, weights, z, u, next, stages)
      type(stencil), intent(in) :: matrix
      integer(int64), intent(in) :: order, draws
      real(real64), intent(in) :: weights(draws, 0:order), z(matrix%n, draws)
      real(real64), intent(in) :: u(1 - matrix%halo:matrix%n + matrix%halo)
      real(real64), intent(out) :: next(matrix%n)
      real(real64), intent(inout) :: stages(1 - matrix%halo:matrix%n + matrix%halo, 0:2)
      integer(int64), parameter :: eta = 2
      integer(int64) :: m, n

      n = matrix%n
      if (order == 1) then
         call add_product(matrix, 1.0_real64, u, u(1:n), z(:, 1), next)
         return
      end if
      do m = order, 1, -1
         call take_stage(matrix, m, order, draws, weights(:, m), z, u(1:n), &
                         stages(:, mod(m + 1, 2_int64)), stages(1:n, mod(m, 2_int64)), &
                         stages(1:n, eta))
      end do
      call take_stage(matrix, 0_int64, order, draws, weights(:, 0), z, u(1:n), stages(:, 1), &
                      next, stages(1:n, eta))
   end subroutine take_step

   !> Stage m of Horner's rule, which makes y from the stage before it, x. `eta` is scratch space.
   pure subroutine take_stage(matrix, m, order, draws, factors, z, u, x, y, eta)
      type(stencil), intent(in) :: matrix
      integer(int64), intent(in) :: m, order, draws
      real(real64), intent(in) :: factors(draws), z(matrix%n, draws), u(matrix%n)
      real(real64), intent(in) :: x(1 - matrix%halo:matrix%n + matrix%halo)
      real(real64), intent(out) :: y(matrix%n), eta(matrix%n)
      integer(int64) :: draw

      if (m == 0) then
         call add_product(matrix, 1.0_real64, x, u, z(:, 1), y)
         return
      end if
      eta = factors(1)*z(:, 1)
      do draw = 2, draws
         eta = eta + factors(draw)*z(:, draw)
      end do
      if (m == order) then
         y = u + eta
      else
         call add_product(matrix, 1/real(m + 1, real64), x, u, eta, y)
      end if
   end subroutine take_stage

end module spde_step
